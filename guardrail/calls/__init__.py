"""Reading a tool call: from a step to the parts that rules match and the model judges."""
