"""What every layer is made of: the pytree base class, the data of a call, and array primitives."""
