"""The backend for ``torch.distributed``. Importing this package imports nothing."""
