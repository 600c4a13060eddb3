"""Carries what torch, Triton and vLLM compile from an endpoint's first worker to its later ones."""
