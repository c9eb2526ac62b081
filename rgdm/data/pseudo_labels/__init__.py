"""Model-generated labels for faces without a parsing map."""
