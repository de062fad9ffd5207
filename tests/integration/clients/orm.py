"""SQLAlchemy's ORM and reflection, on tables of linkwire's own and on the imported schema `shop`."""

import sys

from sqlalchemy import (
    CheckConstraint,
    ForeignKey,
    MetaData,
    Numeric,
    String,
    create_engine,
    func,
    inspect,
    select,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship


class Own(DeclarativeBase):
    metadata = MetaData(schema="app")


class Author(Own):
    __tablename__ = "author"
    __table_args__ = ({"comment": "who writes"},)
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(String(20), unique=True, comment="in full")
    books: Mapped[list["Book"]] = relationship(cascade="all, delete-orphan")


class Book(Own):
    __tablename__ = "book"
    __table_args__ = (CheckConstraint("price > 0", name="priced"),)
    id: Mapped[int] = mapped_column(primary_key=True)
    author_id: Mapped[int] = mapped_column(ForeignKey("app.author.id"), index=True)
    price: Mapped[float] = mapped_column(Numeric(6, 2))


class Imported(DeclarativeBase):
    metadata = MetaData(schema="shop")


class Customer(Imported):
    __tablename__ = "customer"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]


engine = create_engine(sys.argv[1])
Own.metadata.create_all(engine)
with Session(engine) as session:
    session.add_all([Author(name=name, books=[Book(price=5), Book(price=7.5)]) for name in ("Ann", "Bo")])
    session.commit()
    session.delete(session.scalars(select(Author).filter_by(name="Bo")).one())
    session.commit()
    print(session.execute(select(Author.name, func.sum(Book.price)).join(Author.books).group_by(Author.name)).all())

    customers = [Customer(name="Cy"), Customer(name="Di")]
    session.add_all(customers)
    session.commit()
    customers[0].name = "Cyd"
    session.delete(customers[1])
    session.commit()
    print(session.execute(select(Customer.id, Customer.name)).all())

seen = inspect(engine)
for schema in ("app", "shop"):
    for table in sorted(seen.get_table_names(schema)):
        print(table, seen.get_table_comment(table, schema), seen.get_pk_constraint(table, schema)["constrained_columns"])
        print([(it["name"], str(it["type"]), it["nullable"], it["comment"]) for it in seen.get_columns(table, schema)])
        print(seen.get_foreign_keys(table, schema), seen.get_indexes(table, schema))
print([(it["default"], it["autoincrement"]) for it in seen.get_columns("book", "app")])
print([it["name"] for it in seen.get_check_constraints("book", "app")], seen.get_sequence_names("app"))
Own.metadata.drop_all(engine)
