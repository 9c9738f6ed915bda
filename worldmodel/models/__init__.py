"""Networks and losses. They know tensors only; sequences are (time, batch, ...)."""
