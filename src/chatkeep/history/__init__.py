"""Operations on the store, each written once for both databases.

An operation on user data starts from an `Owner`, and reaches sessions only through `accounts.ownership`.
"""
