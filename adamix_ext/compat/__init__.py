"""Drop-in replacements for timm and torchvision: change one import."""
