"""Files and locks on a disk that several processes use."""
