"""What commands and file tools may touch, and the means that hold them to it."""
