"""What runs on a worker's node.

These files travel as a zip archive, under another package name. So they import only each other and the standard library,
and no pickle may name one of their classes.
"""
