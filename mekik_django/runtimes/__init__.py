"""The kinds of graph that an app can serve, each behind the engine's `Runtime` port."""
