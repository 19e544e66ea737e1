class EverythingElsewhere:
    def db_for_read(self, model, **hints):
        return "elsewhere"

    db_for_write = db_for_read
