"""The models that come with cycnn. README.md beside this file is their card."""
