"""What the CLI does to an instance, from outside its supervisor."""
