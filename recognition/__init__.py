"""Galleries, matching and the open-set decision. Callers supply the crops and the embeddings."""
