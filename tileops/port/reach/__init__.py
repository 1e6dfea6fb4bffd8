"""Which kernel functions an operator can launch, given its constants.

The linker follows every name, so an operator carries its base class's default kernel and its
siblings' branches. Here its code is run on sets of constants, to find what is never entered.
Whatever is not understood counts as any value, so a function is kept unless it is shown dead.
"""
