"""The agent: a model, its tools and their sandbox. It knows nothing of the wire."""
