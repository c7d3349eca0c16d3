"""Process trees: ending them, and measuring them."""
