"""`python -m valuation`."""

from valuation.command import main

if __name__ == "__main__":
    main()
