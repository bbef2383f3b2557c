from dev.home_assistant import installation
from dev.servers import programs

programs.unpacked()
installation.python()
