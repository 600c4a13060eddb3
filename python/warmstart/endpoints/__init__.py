"""Changes what endpoints serve, and waits for their rollouts."""
