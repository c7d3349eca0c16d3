"""The built-in agent: a model, its tools and their sandbox."""
