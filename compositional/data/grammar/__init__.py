"""The SGET language: one tree yields English, Japanese, a logical form and concept labels."""
