"""The verbs that scripts, commands and users share. Import them from `fedchain` itself."""
