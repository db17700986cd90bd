"""The commands behind `npm run NAME`, `make TARGET` and their kin."""
