"""The Faces container, class names and batched augmentation."""
