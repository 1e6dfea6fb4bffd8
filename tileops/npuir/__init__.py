"""TileLang's npuir dialect: its operations, front end, device model and checks."""
