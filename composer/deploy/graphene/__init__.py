"""Eclipse Graphene and Acumos: their files, and components as servers that their orchestrator calls."""
