"""Alembic runs this file, inside the transaction that chatcore.store.upgrade opens."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
