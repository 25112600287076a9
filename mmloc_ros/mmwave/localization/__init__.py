"""The measurement update and global localization in a given radio map."""
