"""The built-in networks: layers, the devices that run them, and their Jacobian products."""
