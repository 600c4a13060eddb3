"""Loads a release into the engines that people run. Each imports its engine only inside its calls."""
