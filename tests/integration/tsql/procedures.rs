//! Prepared calls of procedures, and whose rights they run with. `tests/slt/tsql` has the plain calls.

use crate::rig::{Fails, Linkwire, Sql};

#[test]
fn a_call_takes_parameters() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run("CREATE PROC scale @n int, @by int = 2, @result int = NULL OUTPUT AS SELECT @n * @by AS scaled");
    assert_eq!(db.query_one("EXEC scale $1, @by = $2", &[&4, &5]).unwrap().get::<_, i32>("scaled"), 20);
}

#[test]
fn a_procedure_lends_its_owners_rights_but_not_to_dynamic_sql() {
    let linkwire = Linkwire::start();
    let (mut admin, mut ann) = (linkwire.connect(), linkwire.new_user("ann"));
    admin.run(
        "CREATE TABLE secret AS SELECT 7 AS n\nGO
         CREATE PROC plain AS SELECT n FROM secret\nGO
         CREATE PROC dynamic AS EXEC ('SELECT n FROM secret')\nGO
         CREATE PROC trusted WITH EXECUTE AS OWNER AS EXEC ('SELECT n FROM secret')",
    );
    ann.fails("EXEC plain", "42501", "plain");
    assert!(ann.prepare("EXEC plain").is_err());
    admin.run("GRANT EXECUTE ON plain TO ann; GRANT EXECUTE ON PROCEDURE dynamic, trusted TO ann");
    ann.run("CREATE TEMP TABLE secret AS SELECT 0 AS n");
    assert_eq!(ann.rows("EXEC plain; DROP TABLE pg_temp.secret; EXEC trusted"), ["7", "7"]);
    ann.fails("EXEC dynamic", "42501", "secret");
    ann.fails("SELECT * FROM secret", "42501", "secret");
    ann.fails("DROP PROCEDURE plain", "42501", "plain");
    admin.run("REVOKE EXECUTE ON plain FROM ann");
    ann.fails("EXEC plain", "42501", "plain");
}
