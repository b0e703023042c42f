"""The peers, each written as its best user would."""
