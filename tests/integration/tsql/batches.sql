-- Batches, with a blank line between them.

DECLARE @i int = 0, @sum int = 0
WHILE 1 = 1 BEGIN
    SET @i += 1
    IF @i % 2 = 0 CONTINUE ELSE IF @i > 7 BREAK
    SET @sum = @sum + @i
END
SELECT @i, @sum
-- gives 9|16

DECLARE @a int = 5, @b varchar(3)
SELECT @a = n, @b = 'abcdef' FROM (VALUES (1), (2)) v (n) ORDER BY n
SELECT @a, @b, @@ROWCOUNT
SELECT @a = n FROM (VALUES (1)) v (n) WHERE n < 0
SELECT @@ROWCOUNT, @a
-- gives 2|abc|2; 0|2

BEGIN TRY
    SELECT 'before'
    SELECT 1 / 0
    SELECT 'after'
END TRY
BEGIN CATCH
    SELECT ERROR_NUMBER(), ERROR_LINE(), ERROR_MESSAGE()
END CATCH
SELECT ERROR_NUMBER()
-- gives before; 8134|3|division by zero; NULL

BEGIN TRY
    BEGIN TRY RAISERROR('%s is %d', 16, 2, 'it', 7) END TRY BEGIN CATCH THROW END CATCH
END TRY
BEGIN CATCH SELECT ERROR_MESSAGE(), ERROR_SEVERITY(), ERROR_STATE() END CATCH
-- gives it is 7|16|2

CREATE TABLE #t (n int PRIMARY KEY)
BEGIN TRY
    BEGIN TRANSACTION
    INSERT INTO #t VALUES (1)
    INSERT INTO #t VALUES (1)
    COMMIT
END TRY
BEGIN CATCH
    IF @@TRANCOUNT > 0 ROLLBACK
    SELECT ERROR_NUMBER(), (SELECT COUNT(*) FROM #t), @@TRANCOUNT
END CATCH
IF OBJECT_ID('tempdb..#t') IS NOT NULL DROP TABLE #t
SELECT OBJECT_ID('tempdb..#t')
-- gives 2627|0|0; NULL

DECLARE @t TABLE (id int IDENTITY(10, 5), word nvarchar(9))
INSERT @t (word) SELECT value FROM STRING_SPLIT('a,b', ',')
SELECT total = COUNT(*), MAX(id), SCOPE_IDENTITY() FROM @t OPTION (MAXDOP 1, OPTIMIZE FOR (@t UNKNOWN))
-- gives 2|15|15

DECLARE @twice int
EXEC sp_executesql N'SET @out = @in * 2', N'@in int, @out int OUTPUT', @in = 21, @out = @twice OUTPUT
EXEC ('SELECT ' + '1')
SELECT @twice
-- gives 1; 42

DECLARE @n varchar(5) = '41', @d datetime = '2024-02-28', @on bit = 1
SELECT @n + 1, @n + '1', 'a' + NULL, @d + 1, CAST(2.9 AS int), CAST(@on AS varchar), IIF(@on = 1, 'y', 'n')
-- gives 42|411|NULL|2024-02-29 00:00:00|2|1|y

DECLARE @x int
SELECT LOG(1), ROUND(LOG(8, 2)), ROUND(2.59, 1, 1), ROUND(2.59, 1, 0), 'a' + CHAR(66), SYSTEM_USER, DB_NAME()
-- gives 0|3|2.5|2.6|aB|admin|linkwire

DECLARE @x int
SELECT w FROM (VALUES ('a1'), ('b-'), ('c\'), ('[d'), ('é]')) v (w)
WHERE w LIKE '[a-b][^0-9]' OR w LIKE '_\' OR w LIKE '[[]%' OR w LIKE '[é]!]' ESCAPE '!' ORDER BY w
-- gives [d; b-; c\; é]

CREATE TABLE dbo.[Wide] (id int NOT NULL PRIMARY KEY, note varchar(20))
IF COL_LENGTH('dbo.Wide', 'extra') IS NULL ALTER TABLE Wide ADD extra int
IF NOT EXISTS (SELECT * FROM sys.indexes WHERE name = 'by_note' AND object_id = OBJECT_ID('Wide'))
    CREATE INDEX by_note ON Wide (note)
SELECT t.name, s.name, COL_LENGTH('Wide', 'note'), OBJECT_SCHEMA_NAME(object_id), OBJECT_ID('Wide', 'V'),
    (SELECT COUNT(*) FROM sys.columns c WHERE c.object_id = t.object_id),
    (SELECT COUNT(*) FROM sys.indexes i WHERE i.object_id = t.object_id)
FROM sys.tables t JOIN sys.schemas s ON s.schema_id = t.schema_id WHERE t.schema_id = SCHEMA_ID('dbo')
SELECT COUNT(*) FROM master.sys.servers
-- gives Wide|dbo|20|dbo|NULL|3|2; 0

DECLARE @d datetime, @n int = '', @s varchar(9) = ''
SELECT ISNULL(@d, 0), COALESCE(1.5, @d), CAST(@s AS date), @n, IIF(GETDATE() > 0 AND GETDATE() <> '', 5 ^ 1, 0), 'a' = 1
-- gives 1900-01-01 00:00:00|1900-01-02 12:00:00|1900-01-01|0|4|1

CREATE SCHEMA stage AUTHORIZATION [dbo]
SET LANGUAGE us_english SET ROWCOUNT 0 SET DEADLOCK_PRIORITY LOW
SELECT n INTO stage.t FROM (VALUES (1), (3)) v (n)
UPDATE STATISTICS stage.t WITH FULLSCAN
EXEC sp_executesql N'SELECT VARP(n), STDEVP(n), VAR(n) FROM stage.t' WITH RECOMPILE
-- gives 1|1|2

UPDATE STATISTICS stage.t
SELECT 1
-- gives 1
