"""How an object becomes counts: the operator and the noise, for a plane, a stack and a light field."""
