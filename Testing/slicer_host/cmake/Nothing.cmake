# Stands in for the parts of a Slicer build tree that scripted modules do not use.
