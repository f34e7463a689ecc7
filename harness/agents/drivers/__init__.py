"""The ways to take a model through an assignment: our own tool loop, or an agent's command line."""
