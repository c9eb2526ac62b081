"""The Gradio app: one module for each tab."""
