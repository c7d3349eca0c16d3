"""What is particular to one kind of backend. Plain facts about each are in `senpid.instance.backends`."""
