"""Networks, one a file, and their serialization. Every `forward` maps tensors to tensors."""
