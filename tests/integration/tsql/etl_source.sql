IF OBJECT_ID('dbo.usp_Visits', 'P') IS NOT NULL DROP PROCEDURE dbo.usp_Visits
GO
CREATE PROCEDURE [dbo].[usp_Visits] @StartDate datetime = NULL
AS
SET NOCOUNT ON
INSERT INTO dbo.calls VALUES (@StartDate)

DECLARE @Sql nvarchar(max), @Limit varchar(10) = ''
-- Under FMTONLY, SQL Server takes every branch.
IF 1 = 0 SET @Limit = ' LIMIT 1'

SET @Sql = N'SELECT * FROM OPENQUERY(WEB, ''SELECT id, seen, page FROM {visits} WHERE seen >= ''''#start#''''' + @Limit + N''')'
SET @Sql = REPLACE(@Sql, '#start#', CONVERT(varchar(19), @StartDate, 120))
EXEC sp_executesql @Sql
GO
