"""Hub publishing and the Hugging Face Space."""
