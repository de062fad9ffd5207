//! Defining and calling procedures, and whose rights they run with.

use crate::rig::{Fails, Linkwire, Sql};

#[test]
fn arguments_go_by_position_or_name_and_come_back() {
    let mut linkwire = Linkwire::start();
    linkwire.connect().run(
        "CREATE PROC dbo.Scale @n int, @by int = 2, @result int = NULL OUTPUT AS
         SET @result = @n * @by
         SELECT @result AS scaled
         IF @result > 10 RETURN 1",
    );
    linkwire.restart();
    let mut db = linkwire.connect();
    for call in ["EXEC scale 3", "EXECUTE dbo.SCALE @by = 3, @n = '2'", "CALL scale(3, DEFAULT)", "CALL scale(n => 3)"]
    {
        assert_eq!(db.row(call), "6", "{call}");
    }
    assert_eq!(
        db.rows("DECLARE @code int, @r int EXEC @code = scale 6, @result = @r OUT SELECT @code, @r"),
        ["12", "1|12"]
    );
    assert_eq!(db.query_one("EXEC scale $1, @by = $2", &[&4, &5]).unwrap().get::<_, i32>("scaled"), 20);
    db.fails("EXEC scale", "42P02", "needs a value for @n");
    db.fails("EXEC scale @m = 1", "42P02", "no parameter @m");
    db.fails("EXEC scale 1, 2, 3, 4", "54023", "at most 3");
    db.fails("EXEC scale 'many'", "22P02", "@n");
    db.fails("EXEC scael 1", "42883", "Did you mean \"scale\"");
    let listed =
        "SELECT routine_name, pg_get_function_arguments(object_id) FROM information_schema.routines, sys.procedures";
    assert_eq!(db.row(listed), "scale|IN @n integer, IN @by integer, INOUT @result integer");
    db.run("ALTER PROCEDURE scale AS SELECT 'new'");
    assert_eq!(db.row("EXEC scale"), "new");
    db.run("DROP PROCEDURE scale; DROP PROCEDURE IF EXISTS scale");
    db.fails("ALTER PROCEDURE scale AS SELECT 1", "42P01", "does not exist");
}

#[test]
fn recursion_has_a_limit() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.run(
        "CREATE PROC dive @left int AS IF @left = 0 SELECT @@NESTLEVEL ELSE BEGIN SET @left -= 1 EXEC dive @left END",
    );
    assert_eq!(db.row("EXEC dive 31"), "32");
    db.fails("EXEC dive 32", "54001", "32 deep");
}

#[test]
fn what_could_never_run_is_refused_at_create_with_its_line() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    for (statement, cause) in [
        ("DECLARE c CURSOR FOR SELECT 1", "cursor"),
        ("GOTO done", "GOTO"),
        ("SELECT @missing", "@missing"),
        ("UPDATE t SET a = SOUNDEX(b)", "soundex"),
        ("IF dbo.is_open(1) = 1 RETURN", "dbo.is_open"),
        ("SELECT * FROM OPENJSON('[]')", "OPENJSON"),
        ("INSERT INTO t SELECT a FROM u FOR XML PATH('')", "FOR XML"),
        ("SELECT * FROM t WITH (READPAST)", "READPAST"),
        ("SELECT CAST(1 AS sql_variant)", "sql_variant"),
        ("SET ROWCOUNT 5", "rowcount"),
        ("SET ANSI_NULLS OFF", "off"),
        ("EXEC msdb.dbo.sp_send_dbmail @subject = 'done'", "sp_send_dbmail"),
        ("EXEC master..xp_cmdshell 'dir'", "xp_cmdshell"),
    ] {
        let error = db.try_rows(&format!("CREATE PROCEDURE p AS\nPRINT 1\n{statement}\nPRINT 2")).expect_err(statement);
        assert!(error.message().starts_with("line 3: ") && error.message().contains(cause), "{statement}: {error}");
    }
    assert_eq!(db.row("SELECT count(*) FROM sys.procedures"), "0");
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
