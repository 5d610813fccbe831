@"%~dp0python\python.exe" -I -m frostfire_app.cli %*
