"""Files and commands on another machine, through one small server there."""
