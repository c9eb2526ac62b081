"""The diffusion process: noise schedule, conditioning and sampling."""
