"""What the text of the user's code says about its state, where the objects alone cannot tell.

Names stand for all that bears them: `self.total` and a global `total` are one variable here. So answers err on one
side, which each file names.
"""
