import java.math.BigDecimal;
import java.sql.*;
import java.util.StringJoiner;
import org.postgresql.PGConnection;

/** Does what a reporting tool does with the table `orders`, and prints all that it learns. */
public class Session {
    public static void main(String[] arguments) throws Exception {
        try (Connection db = DriverManager.getConnection(arguments[0], arguments[1], arguments[2])) {
            browse(db.getMetaData());
            prepare(db);
            page(db);
            cancel(db);
            db.unwrap(PGConnection.class).getCopyAPI()
                    .copyOut("COPY (SELECT * FROM orders ORDER BY id) TO STDOUT CSV", System.out);
            System.out.flush();
        }
    }

    static void browse(DatabaseMetaData catalog) throws SQLException {
        print(catalog.getTables(null, "public", "%", new String[] {"TABLE"}), "TABLE_NAME", "TABLE_TYPE");
        print(catalog.getColumns(null, "public", "orders", "%"),
                "COLUMN_NAME", "TYPE_NAME", "COLUMN_SIZE", "DECIMAL_DIGITS", "IS_NULLABLE");
        print(catalog.getPrimaryKeys(null, "public", "orders"), "COLUMN_NAME", "PK_NAME");
        print(catalog.getIndexInfo(null, "public", "orders", false, true), "INDEX_NAME", "COLUMN_NAME", "NON_UNIQUE");
        print(catalog.getImportedKeys(null, "public", "orders"), "FK_NAME");
    }

    /** From its fifth run, the driver names a statement and reads its rows in binary. */
    static void prepare(Connection db) throws SQLException {
        PreparedStatement lookup = db.prepareStatement("SELECT * FROM orders WHERE id = ? AND total > ? AND placed > ?");
        ResultSetMetaData shape = lookup.getMetaData();
        for (int at = 1; at <= shape.getColumnCount(); at++) {
            System.out.printf("%s %s(%d,%d) %d%n", shape.getColumnLabel(at), shape.getColumnTypeName(at),
                    shape.getPrecision(at), shape.getScale(at), shape.isNullable(at));
        }
        for (int id = 1; id <= 8; id++) {
            lookup.setInt(1, id);
            lookup.setBigDecimal(2, new BigDecimal("1.25"));
            lookup.setTimestamp(3, Timestamp.valueOf("2024-01-01 00:00:00"));
            print(lookup.executeQuery(), "id", "customer", "total", "placed", "paid");
        }
    }

    static void page(Connection db) throws SQLException {
        db.setAutoCommit(false);
        db.setTransactionIsolation(Connection.TRANSACTION_REPEATABLE_READ);
        Statement statement = db.createStatement();
        statement.setFetchSize(2);
        Savepoint before = db.setSavepoint();
        printFailure(statement, "SELECT nothing FROM orders");
        db.rollback(before);
        print(statement.executeQuery("SELECT id FROM orders ORDER BY id"), "id");
        db.setAutoCommit(true);
    }

    static void cancel(Connection db) throws SQLException {
        Statement statement = db.createStatement();
        statement.setQueryTimeout(1);
        printFailure(statement, "SELECT pg_sleep(600)");
    }

    static void printFailure(Statement statement, String sql) {
        try {
            statement.execute(sql);
        } catch (SQLException failure) {
            System.out.println(failure.getSQLState());
        }
    }

    static void print(ResultSet rows, String... columns) throws SQLException {
        while (rows.next()) {
            StringJoiner line = new StringJoiner("|");
            for (String column : columns) {
                line.add(String.valueOf(rows.getObject(column)));
            }
            System.out.println(line);
        }
    }
}
