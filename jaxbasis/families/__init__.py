"""Every kind of noise, as an object."""
