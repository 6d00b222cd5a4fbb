"""`magicc doctor`: can this machine warm and serve?"""
