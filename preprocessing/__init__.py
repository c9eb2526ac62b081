"""Image I/O, face alignment and illumination methods. Nothing here imports torch.

Images are RGB `uint8` arrays, height x width x 3. Points are (x, y), with integer coordinates
at pixel centers.
"""
