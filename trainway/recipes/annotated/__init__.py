"""What detection and segmentation share: images with boxes or masks. It is no recipe itself."""
