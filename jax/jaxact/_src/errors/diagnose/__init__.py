"""From the record of a call to the faults in it, and to their origins."""
