"""Recording a call: the plans that it runs, its other effects, and its result."""
